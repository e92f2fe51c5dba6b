#include "transfer/descriptor.h"

#include <fmt/core.h>

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kDescriptorMagic = 0x44525747;  // "GWRD"
constexpr std::uint32_t kNewestVersion = 2;

/// In version 2 a name follows the port. After an empty name comes a read-only registration.
Descriptor read_fields(Reader& fields, std::uint32_t version) {
  Descriptor read{fields.get<std::uint64_t>(), fields.text(), fields.get<std::uint16_t>()};
  if (version == 2) read.name = fields.text();
  if (read.is_of_engine()) {
    read.key = fields.get<decltype(read.key)>();
    read.packed_regions = fields.bytes();
    if (read.packed_regions.size() % sizeof(DescribedRegion) != 0) Reader::refuse();
  } else {
    read.region = fields.get<RegionIdentity>();
    read.is_read_only = version == 2;
  }
  return read;
}

}  // namespace

Message Descriptor::to_bytes() const {
  if (is_of_engine())
    return pack(kDescriptorMagic, kNewestVersion, engine, host, port, name, key, packed_regions);
  if (is_read_only) return pack(kDescriptorMagic, kNewestVersion, engine, host, port, name, region);
  return pack(kDescriptorMagic, std::uint32_t{1}, engine, host, port, region);
}

Descriptor Descriptor::parse(std::span<const std::byte> bytes) {
  Reader fields(bytes);
  std::uint32_t version = 1;
  const auto is_known = [&] { return version >= 1 && version <= kNewestVersion; };
  try {
    if (fields.get<std::uint32_t>() == kDescriptorMagic) {
      version = fields.get<std::uint32_t>();
      if (is_known()) return read_fields(fields, version);
    }
  } catch (const Error&) {
    // It ends early.
  }
  if (!is_known()) {
    throw Error(Layer::version,
                fmt::format("the descriptor is of version {}, and this side reads up to {}",
                            version, kNewestVersion),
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
