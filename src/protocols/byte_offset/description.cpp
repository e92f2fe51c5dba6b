#include "config/method_checker.h"
#include "config/method_keys.h"
#include "protocols/byte_offset/byte_offset.h"
#include "protocols/registry.h"

namespace gpuwire::detail {
namespace {

bool read_byte_offset_keys(Fields& methods, ReorderMethod& method) {
  return read_method_keys(methods, "byte_offset", method.byte_offset,
                          [](Fields& fields, ByteOffsetMethod& keys) {
                            fields.required("fields", keys.fields);
                            fields.required("batch_bytes", keys.batch_bytes);
                            fields.optional("slot_bytes", keys.slot_bytes);
                          });
}

void check_byte_offset(const ReorderConfig& stage, MethodChecker& checker) {
  const ByteOffsetMethod& keys = *stage.method.byte_offset;
  if (checker.check_fields(keys.fields, "") >= 0x1p90L)
    checker.refuse(".fields", "can add up to 2^90 or more", "Lower their times.");
  checker.range(keys.batch_bytes, 1,
                keys.slot_bytes ? MethodChecker::kMaxFrameBytes : MethodChecker::kMaxSlotBytes,
                ".batch_bytes");
  if (keys.slot_bytes &&
      checker.range(*keys.slot_bytes, 1, MethodChecker::kMaxSlotBytes, ".slot_bytes") &&
      keys.batch_bytes % *keys.slot_bytes != 0)
    checker.refuse(".slot_bytes", "does not divide batch_bytes",
                   "Give the bytes of a part of a batch, such as a chirp.");
}

MethodShape byte_offset_shape(const ReorderConfig& stage) {
  const ByteOffsetMethod& keys = *stage.method.byte_offset;
  const std::uint32_t slot_bytes = keys.slot_bytes.value_or(keys.batch_bytes);
  MethodShape shape{.axes = {{"time", keys.batch_bytes / std::max(slot_bytes, 1U)}},
                    .fill = SlotFill::pieces,
                    .slot_bytes = slot_bytes,
                    .size_key = keys.slot_bytes ? "slot_bytes" : "batch_bytes",
                    .spreading = Spreading::by_time(keys.fields)};
  for (const AxisField& part : keys.fields) shape.fields.push_back(part.field);
  return shape;
}

/// As a DCA1000, with chirps of 32 packets.
ReorderConfig byte_offset_example(ExampleStream& stream) {
  constexpr std::uint32_t kPacketsPerChirp = 32;
  stream.sources = 1;
  stream.fit_to_rows(kPacketsPerChirp);
  return {.payload_byte_offset = 10,
          .method = {.byte_offset = {{{{{32, 48, ByteOrder::little}}},
                                      stream.packets_per_batch * stream.sample_bytes,
                                      kPacketsPerChirp * stream.sample_bytes}}},
          .offset_base = OffsetBase::udp_payload};
}

}  // namespace

const Method& byte_offset_method() {
  static constexpr Method kMethod{
      .name = "byte_offset",
      .offsets = Method::Offsets::by_config,
      .finds_samples = false,
      .is_one_run = true,
      .is_chosen = [](const ReorderMethod& method) { return method.byte_offset.has_value(); },
      .read_keys = read_byte_offset_keys,
      .check = check_byte_offset,
      .shape = byte_offset_shape,
      .make_reader = make_byte_offset_protocol,
      .make_writer = make_byte_offset_writer,
      .example = byte_offset_example};
  return kMethod;
}

}  // namespace gpuwire::detail
