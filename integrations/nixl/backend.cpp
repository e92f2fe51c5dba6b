#include "nixl/backend.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <utility>

#include "gpuwire/error.h"

namespace gpuwire::nixl {
namespace {

std::span<const std::byte> from_blob(std::string_view blob) {
  return std::as_bytes(std::span(blob));
}

std::string variable_for(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
  return "GPUWIRE_NIXL_" + name;
}

template <class Number>
Number to_number(const std::string& name, const std::string& text) {
  Number number{};
  const char* const end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data(), end, number);
  if (failure == std::errc() && stop == end && number >= 0 && number <= 1e9) return number;
  throw Error(Layer::config, name + " cannot be '" + text + "'",
              "Give a number, as that parameter or as " + variable_for(name) + ".");
}

TransferOptions warning_to(const WarningHandler& handler, TransferOptions options) {
  options.on_warning = handler;
  return options;
}

/// "1.4" of "1.4.1".
std::string_view series_of(std::string_view version) {
  return version.substr(0, version.find('.', version.find('.') + 1));
}

}  // namespace

Parameters default_parameters() {
  return {{"address", ""},   {"port", ""},        {"transport", ""},    {"channels", ""},
          {"workers", ""},   {"device_list", ""}, {"peer_timeout", ""}, {"request_timeout", ""},
          {"gid_index", ""}, {"encryption", ""},  {"secret", ""}};
}

TransferOptions options_for(const std::string& agent, const Parameters& given) {
  Parameters all = default_parameters();
  for (const auto& [name, value] : given) {
    if (all.contains(name)) continue;
    std::string known;
    for (const auto& each : all) known += (known.empty() ? "" : ", ") + each.first;
    throw Error(Layer::config, "there is no parameter '" + name + "'", "Use " + known + ".");
  }
  TransferOptions options{.rdma = {.device = "all"}, .name = agent};
  for (auto& [name, value] : all) {
    if (given.contains(name)) value = given.at(name);
    const char* const variable = std::getenv(variable_for(name).c_str());
    if (value.empty() && variable != nullptr) value = variable;
    if (value.empty()) continue;
    if (name == "address") options.address = value;
    if (name == "port") options.port = to_number<std::uint16_t>(name, value);
    if (name == "transport") options.transport = value;
    if (name == "channels") options.channels = to_number<unsigned>(name, value);
    if (name == "workers") options.workers = to_number<unsigned>(name, value);
    if (name == "device_list") options.rdma.device = value;
    if (name == "gid_index") options.rdma.gid_index = to_number<unsigned>(name, value);
    if (name == "encryption") options.encryption = parse_encryption(value);
    if (name == "secret") options.secret = value;
    if (name.ends_with("_timeout")) {
      (name == "peer_timeout" ? options.peer_timeout : options.request_timeout) =
          std::chrono::duration_cast<std::chrono::nanoseconds>(
              std::chrono::duration<double>(to_number<double>(name, value)));
    }
  }
  return options;
}

std::string version_in(std::string_view library) {
  // NIXL has no call for its version, but holds the two strings with which it logs it.
  constexpr std::string_view kLabel = "NIXL version: ";
  const std::size_t label = library.find(kLabel);
  if (label == std::string_view::npos) return {};
  std::string_view rest = library.substr(label + kLabel.size(), 64);
  rest.remove_prefix(std::min(rest.find_first_not_of('\0'), rest.size()));
  return std::string(rest.substr(0, rest.find_first_not_of("0123456789.")));
}

bool fits(std::string_view built, std::string_view running) {
  // NIXL's NIXL_PLUGIN_API_VERSION stays 1 while its classes change. These two have the same.
  const auto is_same_as_1_4 = [](std::string_view version) {
    return series_of(version) == "1.4" || series_of(version) == "1.5";
  };
  return (!running.empty() && series_of(built) == series_of(running)) ||
         (is_same_as_1_4(built) && is_same_as_1_4(running));
}

Blocks Side::run_around(const Block& block) {
  const Memory& memory = *block.memory;
  const std::uint64_t offset = block.address - memory.base;
  // The engine refuses a block outside its registration, and says why.
  if (offset > memory.size || block.bytes > memory.size - offset)
    return {memory.id, offset, block.bytes};
  return {memory.id, 0, block.bytes, memory.size - block.bytes + 1, 1};
}

TransferStatus Transfer::post(bool is_write, const Side& local, const Side& remote,
                              std::optional<std::string_view> notification) {
  if (poll() == TransferStatus::pending) return TransferStatus::busy;
  request_.reset();
  const RequestOptions options{.data_ready = true, .notification = notification};
  request_ = is_write ? remote_.write(local.selection(), remote.selection(), options)
                      : remote_.read(local.selection(), remote.selection(), options);
  return poll();
}

TransferStatus Transfer::poll() const {
  return request_ ? request_->poll() : TransferStatus::done;
}

std::string Transfer::reason() const {
  return request_ ? request_->reason() : "";
}

bool Transfer::release() {
  // Time for what is under way to end, if the peer is well.
  constexpr std::chrono::nanoseconds kFirstWait = std::chrono::milliseconds(100);
  if (!request_) return true;
  request_->cancel();
  const bool is_last = std::exchange(was_released_, true);
  return request_->wait(is_last ? std::chrono::nanoseconds::max() : kFirstWait) !=
         TransferStatus::pending;
}

Backend::Backend(const std::string& agent, const Parameters& parameters, WarningHandler warn)
    : warn_(std::move(warn)),
      engine_(warning_to(warn_, options_for(agent, parameters))),
      connection_info_(to_blob(engine_.descriptor())) {}

void Backend::add_agent(const std::string& agent, std::string_view connection_info) {
  try {
    RemoteEngine remote = engine_.connect(from_blob(connection_info));
    const std::scoped_lock lock(mutex_);
    agents_.insert_or_assign(agent, std::move(remote));
  } catch (const Error& error) {
    if (error.layer() != Layer::connection) throw;
    throw Error(error.layer(), error.what(),
                std::string(error.advice()) + " Between hosts, set " + variable_for("address") +
                    " on each to its own address.");
  }
}

void Backend::remove_agent(const std::string& agent) {
  std::unique_lock lock(mutex_);
  auto removed = agents_.extract(agent);
  lock.unlock();
  if (removed) removed.mapped().close();
  report_lost_notifications();
}

RemoteEngine Backend::remote_for(const std::string& agent) {
  const std::scoped_lock lock(mutex_);
  auto found = agents_.find(agent);
  // NIXL connects every agent to itself, though few use that, so it is done on first use.
  if (agent == engine_.name()) {
    if (found == agents_.end() || found->second.status() != TransferStatus::done) {
      found = agents_.insert_or_assign(agent, engine_.connect(engine_.descriptor())).first;
    } else if (has_new_memory_) {
      found->second.add(engine_.descriptor());
    }
    has_new_memory_ = false;
  }
  if (found != agents_.end()) return found->second;
  throw Error(Layer::connection, "there is no agent '" + agent + "'", "Load its metadata first.");
}

Registration Backend::register_memory(std::uintptr_t address, std::size_t bytes) {
  Registration made = engine_.register_memory(std::bit_cast<void*>(address), bytes);
  const std::scoped_lock lock(mutex_);
  has_new_memory_ = true;
  return made;
}

Memory Backend::add_remote_memory(const std::string& agent, std::uintptr_t address,
                                  std::string_view descriptor) {
  const RemoteRegistration theirs = remote_for(agent).add(from_blob(descriptor)).at(0);
  return {theirs.id, address, theirs.size};
}

TransferStatus Backend::notify(const std::string& agent, std::string_view text) {
  report_lost_notifications();
  BlockRequest request = remote_for(agent).notify(text);
  if (const TransferStatus status = request.poll(); status != TransferStatus::pending)
    return status;
  const std::scoped_lock lock(mutex_);
  unanswered_.emplace_back(agent, std::move(request));
  return TransferStatus::done;
}

void Backend::report_lost_notifications() {
  const std::scoped_lock lock(mutex_);
  for (; !unanswered_.empty(); unanswered_.pop_front()) {
    const auto& [agent, request] = unanswered_.front();
    const TransferStatus status = request.poll();
    if (status == TransferStatus::pending) return;
    if (status == TransferStatus::done) continue;
    warn_("a notification to '" + agent +
          "' may not have arrived: " + std::string(to_string(status)));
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
