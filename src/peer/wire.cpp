#include "peer/wire.h"

namespace gpuwire::detail {

void append_raw(Message& message, std::span<const std::byte> bytes) {
  message.insert(message.end(), bytes.begin(), bytes.end());
}

void append(Message& message, const Error& error) {
  append(message, static_cast<std::uint32_t>(error.layer()));
  append(message, std::string_view(error.what()));
  append(message, std::string_view(error.advice()));
}

Error MessageReader::error(const std::string& prefix) {
  const auto layer = get<std::uint32_t>();
  const std::string message = prefix + std::string(text());
  const bool known = layer <= static_cast<std::uint32_t>(Layer::system);
  return {known ? static_cast<Layer>(layer) : Layer::connection, message, std::string(text())};
}

void MessageReader::refuse() {
  throw Error(Layer::connection, "the peer sent a malformed message",
              "Check that both ends run gpuwire, and the same program.");
}

std::span<const std::byte> MessageReader::take(std::size_t count) {
  if (count > rest_.size()) refuse();
  const auto taken = rest_.first(count);
  rest_ = rest_.subspan(count);
  return taken;
}

}  // namespace gpuwire::detail
