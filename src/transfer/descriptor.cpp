#include "transfer/descriptor.h"

#include <fmt/core.h>

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kDescriptorMagic = 0x44525747;  // "GWRD"
constexpr std::uint32_t kDescriptorVersion = 3;

Descriptor read_fields(Reader& fields) {
  Descriptor read{fields.get<std::uint64_t>(), fields.text(), fields.get<std::uint16_t>(),
                  fields.get<std::uint64_t>()};
  read.name = fields.text();
  if (read.is_of_engine()) {
    read.key = fields.get<decltype(read.key)>();
    read.packed_regions = fields.bytes();
    if (read.packed_regions.size() % sizeof(DescribedRegion) != 0) Reader::refuse();
  } else {
    const auto is_read_only = fields.get<std::uint8_t>();
    if (is_read_only > 1) Reader::refuse();
    read.is_read_only = is_read_only == 1;
    read.region = fields.get<RegionIdentity>();
  }
  return read;
}

}  // namespace

Message Descriptor::to_bytes() const {
  Message bytes = pack(kDescriptorMagic, kDescriptorVersion, engine, host, port, generation, name);
  append_raw(bytes, is_of_engine() ? pack(key, packed_regions)
                                   : pack(static_cast<std::uint8_t>(is_read_only), region));
  return bytes;
}

Descriptor Descriptor::parse(std::span<const std::byte> bytes) {
  Reader fields(bytes);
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

std::vector<DescribedRegion> Descriptor::regions() const {
  if (!is_of_engine()) return {{region, is_read_only ? 1U : 0U}};
  std::vector<DescribedRegion> all;
  for (Reader fields(packed_regions); !fields.ended();)
    all.push_back(fields.get<DescribedRegion>());
  return all;
}

}  // namespace gpuwire::detail
