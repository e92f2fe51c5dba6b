#include "config/derived.h"
#include "config/method_checker.h"
#include "gpuwire/decoder.h"
#include "protocols/decoder/decoder.h"
#include "protocols/registry.h"

namespace gpuwire::detail {
namespace {

void check_decoder(const ReorderConfig& stage, MethodChecker& checker) {
  checker.check_axes(stage.method.axes, "method.axes",
                     [](MethodChecker& own, const AxisConfig& axis, const std::string& key) {
                       own.forbid(axis.item.has_value(), key + ".item", "is for spead");
                       own.forbid(!axis.fields.empty(), key + ".fields",
                                  "is not used with a decoder");
                       return std::optional<long double>();
                     });
  checker.range(stage.method.decoder->header_bytes(), 0, kMaxPacketSize, ".header_bytes");
  checker.range(stage.method.decoder->slot_bytes(), 0, MethodChecker::kMaxSlotBytes, ".slot_bytes");
}

MethodShape decoder_shape(const ReorderConfig& stage) {
  MethodShape shape = shape_of_axes(stage.method.axes);
  if (const std::uint32_t bytes = stage.method.decoder->slot_bytes(); bytes != 0) {
    shape.fill = SlotFill::pieces;
    shape.slot_bytes = bytes;
    shape.size_key = "slot_bytes";
  }
  return shape;
}

}  // namespace

const Method& decoder_method() {
  static constexpr Method kMethod{
      .name = "decoder",
      .offsets = Method::Offsets::by_config,
      .is_chosen = [](const ReorderMethod& method) { return method.decoder != nullptr; },
      .fill_defaults = [](ReorderMethod& method) { name_axes(method.axes); },
      .check = check_decoder,
      .shape = decoder_shape,
      .make_reader = make_decoder_protocol,
      .make_writer = make_decoder_writer};
  return kMethod;
}

}  // namespace gpuwire::detail
