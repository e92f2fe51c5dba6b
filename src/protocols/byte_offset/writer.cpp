#include "protocols/byte_offset/byte_offset.h"
#include "protocols/field_writer.h"

namespace gpuwire::detail {
namespace {

class ByteOffsetWriter final : public ConfiguredWriter {
 public:
  explicit ByteOffsetWriter(const SentStream& stream) : ConfiguredWriter(stream) {}

  void write(const PacketPlace& place, std::byte* to) const override {
    put(stream_.stage.method.byte_offset->fields,
        Int128{place.index} * stream_.message_bytes + place.offset, to);
  }
};

}  // namespace

std::unique_ptr<HeaderWriter> make_byte_offset_writer(const SentStream& stream) {
  return std::make_unique<ByteOffsetWriter>(stream);
}

}  // namespace gpuwire::detail
