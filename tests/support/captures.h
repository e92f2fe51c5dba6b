#pragma once

#include <string>
#include <vector>

#include "support/frames.h"

namespace gpuwire::test {

/// A folder that is removed with all that it holds.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  /// Returns the path.
  std::string write(const std::string& name, const Bytes& bytes) const;
  std::string write(const std::string& name, const std::string& text) const;
  std::vector<std::string> names() const;

 private:
  std::string folder_;
};

Bytes read_bytes(const std::string& path);
std::string read_text(const std::string& path);

struct CaptureFormat {
  std::uint32_t link_type = 1;
  bool big_endian = false;
  bool nanoseconds = false;
  bool pcapng = false;
  std::uint32_t snap_length = 262144;
};

Bytes capture_of(const std::vector<Bytes>& packets, const CaptureFormat& format = {});
/// The frames of counted() payloads.
std::vector<Bytes> counted_frames(const std::vector<std::uint32_t>& counters,
                                  std::size_t samples = 8);
std::vector<std::uint32_t> count_up(std::uint32_t first, std::uint32_t end);

}  // namespace gpuwire::test
