#include "transfer/descriptor.h"

#include <fmt/core.h>

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kDescriptorMagic = 0x44525747;  // "GWRD"
constexpr std::uint32_t kDescriptorVersion = 3;

bool read_flag(MessageReader& fields) {
  const auto flag = fields.get<std::uint8_t>();
  if (flag > 1) MessageReader::refuse();
  return flag == 1;
}

RegionDescription read_region(MessageReader& fields) {
  RegionDescription region{.is_read_only = read_flag(fields), .name = fields.text()};
  TensorLayout& tensor = region.tensor;
  tensor = {fields.get<DataType>(), fields.get<std::uint8_t>(), fields.get<std::int64_t>()};
  if (tensor.rank > TensorLayout::kMostAxes) MessageReader::refuse();
  for (unsigned i = 0; i < tensor.rank; ++i) {
    tensor.shape[i] = fields.get<std::int64_t>();
    tensor.strides[i] = fields.get<std::int64_t>();
  }
  region.identity = fields.get<RegionIdentity>();
  // No selection of it can then overflow.
  const auto extent = extent_of(tensor);
  if (!extent || extent->first != 0 ||
      static_cast<std::uint64_t>(extent->second) != region.identity.size)
    MessageReader::refuse();
  return region;
}

Descriptor read_fields(MessageReader& fields) {
  Descriptor read{fields.get<std::uint64_t>(), fields.text(), fields.get<std::uint16_t>(),
                  fields.get<std::uint64_t>(), fields.text(), fields.get<TlsKey>()};
  if (read_flag(fields)) read.key = fields.get<Descriptor::EngineKey>();
  read.packed_regions = fields.bytes();
  std::size_t regions = 0;
  for (MessageReader packed(read.packed_regions); !packed.ended(); ++regions) read_region(packed);
  if (!read.is_of_engine() && regions != 1) MessageReader::refuse();
  return read;
}

}  // namespace

void Descriptor::pack_region(Message& packed, const RegionDescription& region) {
  const TensorLayout& tensor = region.tensor;
  append_raw(packed, pack(static_cast<std::uint8_t>(region.is_read_only), region.name, tensor.dtype,
                          static_cast<std::uint8_t>(tensor.rank), tensor.offset));
  for (unsigned i = 0; i < tensor.rank; ++i)
    append(packed, std::array{tensor.shape[i], tensor.strides[i]});
  append(packed, region.identity);
}

Message Descriptor::to_bytes() const {
  Message bytes = pack(kDescriptorMagic, kDescriptorVersion, engine, host, port, generation, name,
                       tls_key, static_cast<std::uint8_t>(is_of_engine()));
  if (key) append(bytes, *key);
  append(bytes, packed_regions);
  return bytes;
}

Descriptor Descriptor::parse(std::span<const std::byte> bytes) {
  MessageReader fields(bytes);
  std::uint32_t version = kDescriptorVersion;
  try {
    if (fields.get<std::uint32_t>() == kDescriptorMagic) {
      version = fields.get<std::uint32_t>();
      if (version == kDescriptorVersion) return read_fields(fields);
    }
  } catch (const Error&) {
    // It ends early.
  }
  if (version != kDescriptorVersion) {
    throw Error(Layer::version,
                fmt::format("the descriptor is of version {}, and this side reads version {}",
                            version, kDescriptorVersion),
                "Run the same release of gpuwire on both.");
  }
  throw Error(Layer::input, fmt::format("these {} bytes are not a descriptor", bytes.size()),
              "Pass all of descriptor(), unchanged.");
}

std::vector<RegionDescription> Descriptor::regions() const {
  std::vector<RegionDescription> all;
  for (MessageReader fields(packed_regions); !fields.ended();) all.push_back(read_region(fields));
  return all;
}

RegionDescription Descriptor::only_region() const {
  MessageReader fields(packed_regions);
  return read_region(fields);
}

}  // namespace gpuwire::detail
