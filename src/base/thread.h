#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace gpuwire::detail {

/// The cores that this process may run on.
std::vector<int> allowed_cores();
/// Whether there are enough for some threads to spin while others work.
inline bool has_cores_to_spare() {
  return allowed_cores().size() > 4;
}
/// For TransferOptions::workers of 0.
inline unsigned usual_workers() {
  return static_cast<unsigned>(std::clamp(allowed_cores().size() / 2, 2UL, 8UL));
}
bool core_is_allowed(int core);

/// Pins the calling thread. Does nothing for a core that is not allowed.
void pin_to_core(std::optional<int> core);

/// Starts a named thread with precise timers that takes no signals.
std::jthread start_thread(std::string name, std::optional<int> core, std::function<void()> body);
/// The same for a body that ends when the jthread asks it to.
std::jthread start_thread(std::string name, std::optional<int> core,
                          std::function<void(const std::stop_token&)> body);

}  // namespace gpuwire::detail
