#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "base/export.h"
#include "engines/common/engine.h"

namespace gpuwire::detail {

enum class Fragments { join, keep };

/// Reads a pcap or pcapng file, gzipped or not, whatever its name; "-" is standard input.
/// Throws an Error of layer input unless it is a capture of a known link type. For a pipe that is
/// slow to begin, the first receive() does.
GPUWIRE_TOOLS_API std::unique_ptr<RxEngine> open_capture(const std::string& path,
                                                         Fragments fragments = Fragments::join);

/// The same as a link with one source and no sink.
/// If the interface is a UDP socket, it gives what that would have got.
std::unique_ptr<NetworkLink> open_capture_link(const std::string& path,
                                               const InterfaceConfig& interface);

/// A pipe may never end. While the result lives, it interrupts the capture once `stops` is true.
[[nodiscard]] GPUWIRE_TOOLS_API std::jthread interrupt_when(RxEngine& capture,
                                                            std::function<bool()> stops);

}  // namespace gpuwire::detail
