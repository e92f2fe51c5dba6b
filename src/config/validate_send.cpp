// The rules for a stage's `send` keys.

#include <fmt/core.h>

#include <cmath>

#include "config/validate.h"

namespace gpuwire::detail {
namespace {

void check_destinations(const ReorderConfig& stage, const std::string& path, Problems& problems) {
  const SendConfig& send = stage.send;
  for (std::size_t i = 0; i < send.to.size(); ++i) {
    if (parse_endpoint(send.to[i]).value_or(Endpoint{}).port.value_or(0) == 0)
      problems.error(item_path(path, "to", i), "'" + send.to[i] + "' is not an address with a port",
                     "Write it like udp://10.0.0.1:5000.");
  }
  if (!send.from.empty() && !parse_endpoint(send.from))
    problems.error(path + ".from", "is not a socket address", "Write it like udp://10.0.0.2:5000.");
  for (std::size_t i = 0; i < send.eth_dst.size(); ++i)
    check_mac(send.eth_dst[i], item_path(path, "eth_dst", i), problems);
  if (send.eth_dst.size() > 1 && send.eth_dst.size() != send.to.size())
    problems.error(path + ".eth_dst", "is not as long as `to`", "Give one, or one for each.");
  if (send.split_by.empty()) return;
  std::vector<BatchAxis> axes = shape_of(stage).axes;
  axes.erase(axes.begin());
  const BatchAxis* const axis =
      require_named(axes, send.split_by, "axis after time", path + ".split_by", problems);
  if (axis != nullptr && !send.to.empty() && axis->length % send.to.size() != 0) {
    problems.error(path + ".to",
                   fmt::format("has {} addresses, which do not divide the {} values of '{}'",
                               send.to.size(), axis->length, axis->name),
                   "Give each destination an equal share.");
  }
}

}  // namespace

void check_send(const ReorderConfig& stage, const std::string& path, Problems& problems) {
  const SendConfig& send = stage.send;
  check_destinations(stage, path, problems);
  check_range(send.dscp, 0, 63, path + ".dscp", problems);
  check_range(send.payload_type, 0, 127, path + ".payload_type", problems);
  check_range(send.channels, 1, 1 << 20, path + ".channels", problems);
  check_range(send.packet_size.value_or(1), 1, kMaxPacketSize, path + ".packet_size", problems);
  const auto check_real = [&](const char* key, double value, double least, double most) {
    if (!(value >= least && value <= most))
      problems.error(child_path(path, key), "is out of range",
                     fmt::format("Give a number from {:g} to {:g}.", least, most));
  };
  if (send.rate_gbps.value_or(0) != 0) check_real("rate_gbps", *send.rate_gbps, 1e-9, 1e6);
  check_real("gain", std::abs(send.gain), 1e-15, 1e15);
  check_real("sample_rate", send.sample_rate.value_or(1), 1e-3, 8e12);
  check_real("indices_per_second", send.indices_per_second.value_or(1), 1e-3, 1e12);
  check_real("frequency", send.frequency.value_or(0), -8e12, 8e12);
  check_real("bandwidth", send.bandwidth.value_or(0), 0, 8e12);
  if (send.type && !is_input_type(*send.type))
    problems.error(path + ".type", "cannot be sent", kInputTypesAdvice);
  for (std::size_t i = 0; const ConstantField& constant : send.fields) {
    const std::string at = item_path(path, "fields", i++);
    check_range(constant.field.bit_offset, 0, 8 * kMaxPacketSize, at + ".bit_offset", problems);
    if (check_range(constant.field.bit_width, 1, 64, at + ".bit_width", problems) &&
        constant.value > highest_value(constant.field))
      problems.error(at + ".value", "does not fit the field", "Check bit_width.");
  }
}

}  // namespace gpuwire::detail
