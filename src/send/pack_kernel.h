#pragma once

#include "gpuwire/memory.h"
#include "send/encoding.h"

namespace gpuwire::detail {

/// One packet for the kernel to make.
struct alignas(16) PackJob {
  std::uint64_t first_value;  ///< In the array.
  std::uint32_t header_at;    ///< In PackWork::headers.
  std::uint16_t header_bytes;
  std::uint16_t sample_bytes;
};

struct PackWork {
  const std::byte* values = nullptr;
  const PackJob* jobs = nullptr;
  const std::byte* headers = nullptr;
  std::uint32_t count = 0;
  std::byte* packets = nullptr;
  std::size_t stride = 0;
  std::uint32_t trailer_bytes = 0;   ///< Zeros that follow any samples.
  std::uint64_t* clipped = nullptr;  ///< It is added to.
  /// If not 0, one job stands for all the packets, whose values are this far apart. `headers` then
  /// has the `shared_bytes` that each begins with, and then the rest of each one's header.
  std::uint64_t value_step = 0;
  std::uint32_t shared_bytes = 0;

  /// Makes the pieces of a packet from `first` on, taking every `step`th. Returns how many values
  /// clipped.
  GPUWIRE_HD std::uint32_t pack(const Encoding& encoding, std::uint32_t packet, std::uint32_t first,
                                std::uint32_t step) const {
    PackJob job = jobs[value_step != 0 ? 0 : packet];
    job.first_value += packet * value_step;
    if (value_step != 0) job.header_at = packet * (job.header_bytes - shared_bytes);
    std::byte* const header = packets + packet * stride;
    std::byte* const samples = header + job.header_bytes;
    const SampleGroup group = encoding.wire.group;
    const std::uint32_t groups =
        ceil_div(4U, group.bytes < group.samples ? group.samples : group.bytes);
    const std::uint32_t piece = groups * group.bytes;
    std::uint32_t clipped_here = 0;
    for (std::uint32_t i = first; i * piece < job.sample_bytes; i += step) {
      const std::uint64_t value = job.first_value + std::uint64_t{i} * groups * group.samples;
      const std::uint32_t left = job.sample_bytes - i * piece;
      clipped_here +=
          encoding.encode(values + value * encoding.element_bytes, left < piece ? left : piece,
                          samples + std::size_t{i} * piece);
    }
    for (std::uint32_t i = first; i < job.header_bytes; i += step)
      header[i] = headers[(i < shared_bytes ? 0 : job.header_at) + i];
    for (std::uint32_t i = first; job.sample_bytes != 0 && i < trailer_bytes; i += step)
      samples[job.sample_bytes + i] = std::byte{0};
    return clipped_here;
  }
};

/// Converts samples and joins them to their headers, in one kernel on the current GPU.
void launch_pack(const Encoding& encoding, const PackWork& work, CudaStream stream);

}  // namespace gpuwire::detail
