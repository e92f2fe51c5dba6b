#include "nixl/backend.h"

#include <cstring>
#include <utility>

#include "nixl/counters_file.h"

namespace gpuwire::nixl {
namespace {

TransferOptions warning_to(const WarningHandler& handler, TransferOptions options) {
  options.on_warning = handler;
  return options;
}

}  // namespace

Blocks Side::run_around(const Block& block) {
  const Memory& memory = *block.memory;
  const std::uint64_t offset = block.address - memory.base;
  // The engine refuses a block outside its registration, and says why.
  if (offset > memory.size || block.bytes > memory.size - offset)
    return {memory.id, offset, block.bytes, 1, 1};
  // With such a stride, the engine need not read the indices to learn that all blocks are aligned.
  const std::uint64_t stride = (offset | block.bytes) % 16 == 0 ? 16 : 1;
  return {memory.id, 0, block.bytes, (memory.size - block.bytes) / stride + 1, stride};
}

TransferStatus Transfer::post(bool is_write, const Side& local, const Side& remote,
                              std::optional<std::string_view> notification) {
  if (poll() == TransferStatus::pending) return TransferStatus::busy;
  attempt_.reset();
  const auto start = [is_write](const RemoteEngine& connection, const Side& own, const Side& theirs,
                                std::optional<std::string_view> text) {
    const RequestOptions options{.data_ready = true, .notification = text};
    return is_write ? connection.write(own.selection(), theirs.selection(), options)
                    : connection.read(own.selection(), theirs.selection(), options);
  };
  if (const std::optional<RemoteEngine> connection = peer_->find_connection()) {
    attempt_ = std::make_shared<Attempt>(start(*connection, local, remote, notification));
  } else {
    attempt_ = peer_->post_later(
        [=, text = std::optional<std::string>(notification)](const RemoteEngine& made) {
          return start(made, local, remote, text);
        });
  }
  return poll();
}

TransferStatus Transfer::poll() const {
  return attempt_ ? attempt_->wait() : TransferStatus::done;
}

std::string Transfer::reason() const {
  return attempt_ ? attempt_->reason() : "";
}

bool Transfer::release() {
  // Time for what is under way to end, if the peer is well.
  constexpr std::chrono::nanoseconds kFirstWait = std::chrono::milliseconds(100);
  if (!attempt_) return true;
  attempt_->cancel();
  const bool is_last = std::exchange(was_released_, true);
  return attempt_->wait(is_last ? std::chrono::nanoseconds::max() : kFirstWait) !=
         TransferStatus::pending;
}

Backend::Backend(const std::string& agent, const Parameters& parameters, WarningHandler warn)
    : Backend(options_for(agent, parameters), std::move(warn)) {}

Backend::Backend(Options options, WarningHandler warn)
    : warn_(std::move(warn)),
      engine_(warning_to(warn_, std::move(options.engine))),
      connection_info_(to_blob(engine_.descriptor())) {
  add_agent(engine_.name(), connection_info_);
  if (!options.counters_folder.empty())
    counters_ = publish_counters(engine_, options.counters_folder);
}

void Backend::add_agent(const std::string& agent, std::string_view connection_info) {
  const std::scoped_lock lock(mutex_);
  if (agent == engine_.name() && peers_.contains(agent)) return;
  peers_[agent] = std::make_shared<Peer>(engine_, std::string(connection_info));
}

void Backend::remove_agent(const std::string& agent) {
  if (agent == engine_.name()) return;
  std::unique_lock lock(mutex_);
  auto removed = peers_.extract(agent);
  lock.unlock();
  if (!removed) return;
  removed.mapped()->close();
  report_lost_notifications();
  lock.lock();
  leaving_.remove_if([](const auto& each) {
    return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  leaving_.push_back(std::async(std::launch::async,
                                [peer = std::move(removed.mapped())]() mutable { peer.reset(); }));
}

std::shared_ptr<Peer> Backend::find_peer(const std::string& agent) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = peers_.find(agent); found != peers_.end()) return found->second;
  throw Error(Layer::connection, "there is no agent '" + agent + "'", "Load its metadata first.");
}

Registration Backend::register_memory(std::uintptr_t address, std::size_t bytes) {
  return engine_.register_memory(std::bit_cast<void*>(address), bytes);
}

std::string Backend::describe(const Registration& registration) {
  const std::array id{registration.id()};
  return to_blob(std::as_bytes(std::span(id))) + to_blob(registration.descriptor());
}

std::shared_ptr<const Memory> Backend::add_remote_memory(const std::string& agent,
                                                         std::uintptr_t address, std::size_t bytes,
                                                         std::string_view description) {
  std::uint64_t id = 0;
  if (description.size() < sizeof id)
    throw Error(Layer::input, "the metadata of '" + agent + "' is cut short", "Load all of it.");
  std::memcpy(&id, description.data(), sizeof id);
  const std::shared_ptr<Peer> peer = find_peer(agent);
  peer->add_memory(id, std::string(description.substr(sizeof id)));
  return {new Memory{id, address, bytes}, [known = std::weak_ptr(peer)](const Memory* memory) {
            if (const auto owner = known.lock()) owner->forget_memory(memory->id);
            delete memory;
          }};
}

TransferStatus Backend::notify(const std::string& agent, std::string_view text) {
  report_lost_notifications();
  const auto attempt = find_peer(agent)->post_later(
      [kept = std::string(text)](const RemoteEngine& remote) { return remote.notify(kept); });
  if (const TransferStatus status = attempt->wait(); status != TransferStatus::pending)
    return status;
  const std::scoped_lock lock(mutex_);
  unanswered_.emplace_back(agent, attempt);
  return TransferStatus::done;
}

void Backend::report_lost_notifications() {
  const std::scoped_lock lock(mutex_);
  for (; !unanswered_.empty(); unanswered_.pop_front()) {
    const auto& [agent, attempt] = unanswered_.front();
    const TransferStatus status = attempt->wait();
    if (status == TransferStatus::pending) return;
    if (status == TransferStatus::done) continue;
    warn_("a notification to '" + agent + "' may not have arrived: " + attempt->reason());
  }
}

std::vector<std::pair<std::string, std::string>> Backend::take_notifications() {
  report_lost_notifications();
  std::vector<std::pair<std::string, std::string>> taken;
  while (const auto next = engine_.next_notification(std::chrono::nanoseconds::zero()))
    taken.emplace_back(next->sender, next->text());
  return taken;
}

}  // namespace gpuwire::nixl
