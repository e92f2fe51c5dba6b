#include "transfer/transports/tcp/tcp.h"

#include <fmt/core.h>

#include "transfer/channels/channel.h"
#include "transfer/channels/staging.h"
#include "transfer/chunks.h"

namespace gpuwire::detail {
namespace {

class TcpRequest final : public TransportRequest, ChannelChunk::Owner {
 public:
  TcpRequest(std::shared_ptr<Channels> channels, RequestData& work, const TransferOptions& options)
      : channels_(std::move(channels)),
        chunks_(work, channels_->size(), options),
        sent_(chunks_.most()) {}

  void start() override {
    const unsigned count = chunks_.cut();
    for (unsigned i = 0; i < count; ++i) sent_[i].assign(*this, chunks_.work(), chunks_[i]);
    channels_->send(std::span(sent_).first(count));
  }

 private:
  void complete(TransferStatus status) override { chunks_.complete(status); }
  bool is_cancelled() const override { return chunks_.is_cancelled(); }

  const std::shared_ptr<Channels> channels_;
  Chunks chunks_;
  std::vector<ChannelChunk> sent_;
};

class TcpRoute final : public Route {
 public:
  TcpRoute(Resources& resources, const SessionSetup& opening)
      : options_(resources.options),
        channels_(Channels::open(resources, opening.connection, opening.local->owning_gpu(),
                                 opening.remote.owning_gpu())) {
    carrier = channels_->id;
    const bool is_staged = opening.local->on_gpu() || opening.remote.on_gpu();
    method =
        fmt::format("{} connection{}{}{}", channels_->size(), channels_->size() == 1 ? "" : "s",
                    opening.connection->is_encrypted() ? " with TLS" : "",
                    is_staged ? ", with GPU memory staged through pinned memory" : "");
  }

  std::unique_ptr<TransportRequest> make_request(RequestData& work) override {
    return std::make_unique<TcpRequest>(channels_, work, options_);
  }

 private:
  const TransferOptions& options_;
  const std::shared_ptr<Channels> channels_;
};

class Tcp final : public Transport {
 public:
  explicit Tcp(Resources& resources) : resources_(resources) {}

  std::unique_ptr<Route> open(const SessionSetup& opening) override {
    opening.ask({});
    return std::make_unique<TcpRoute>(resources_, opening);
  }

  Message grant(const SetupMessage& setup_message) override {
    if (const auto gpu = setup_message.region->owning_gpu())
      resources_.staging->reserve(StagingPool::Use::serving, *gpu, count_channels(resources_));
    return {};
  }

 private:
  Resources& resources_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp(Resources& resources) {
  return std::make_unique<Tcp>(resources);
}

}  // namespace gpuwire::detail
