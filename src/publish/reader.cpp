#include "gpuwire/reader.h"

#include <fmt/core.h>

#include "config/numbers.h"
#include "publish/attachment.h"

namespace gpuwire {

Reader::Reader(const std::string& name, const ReaderOptions& options) {
  using detail::ReaderRole;
  const bool is_stretch = options.start || options.end || options.last;
  if (int{options.monitor} + int{options.start || options.end} + int{options.last.has_value()} > 1)
    throw Error(Layer::config,
                "a reader cannot be more than one of: a monitor, for a start and an end, and for "
                "the last seconds",
                "Choose one.");
  if ((options.start && options.end && *options.end <= *options.start) ||
      (options.last && options.last->count() <= 0))
    throw Error(Layer::config, "the stretch of time is empty", "Make it end after its start.");
  detail::ReaderHello hello{is_stretch        ? ReaderRole::stretch
                            : options.monitor ? ReaderRole::monitor
                                              : ReaderRole::lossless};
  if (options.start) hello.start_ns = options.start->time_since_epoch().count();
  if (options.end) hello.end_ns = options.end->time_since_epoch().count();
  if (options.last) hello.last_ns = options.last->count();
  attachment_ = detail::share_unless_inherited(
      std::make_unique<detail::Attachment>(name, hello, options.wait_for_publisher));
  const std::int64_t oldest_ns = attachment_->welcome().oldest_ns;
  if (options.start && oldest_ns != INT64_MAX && hello.start_ns < oldest_ns && options.on_warning)
    options.on_warning(
        fmt::format("the history of '{}' begins only at {}", name, detail::format_utc(oldest_ns)));
}

Reader& Reader::operator=(Reader&& other) noexcept {
  Reader taken(std::move(other));
  std::swap(attachment_, taken.attachment_);
  return *this;
}

Reader::~Reader() {
  if (attachment_) attachment_->leave();
}

BatchRange Reader::batches() {
  return {*attachment_, nullptr, std::nullopt};
}

BatchRange Reader::batches(CudaStream stream) {
  return {*attachment_, nullptr, stream};
}

std::optional<Batch> Reader::next(std::chrono::nanoseconds timeout,
                                  std::optional<CudaStream> stream) noexcept {
  return attachment_->next(timeout, stream);
}

void Reader::wait(std::chrono::nanoseconds timeout) noexcept {
  attachment_->wait(timeout);
}

bool Reader::ended() const noexcept {
  return attachment_->ended();
}

std::optional<Error> Reader::error() const {
  return attachment_->error();
}

ReaderCounters Reader::counters() const noexcept {
  return attachment_->counters();
}

}  // namespace gpuwire
