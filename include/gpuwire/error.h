#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "gpuwire/export.h"

namespace gpuwire {

/// Where the cause of an error lies.
enum class Layer {
  config,        ///< A flag or the configuration is wrong.
  input,         ///< A capture or other data file cannot be used.
  build,         ///< The feature is not in this build.
  device,        ///< The GPU or NIC is absent.
  lifecycle,     ///< Allocation, registration or queue set-up failed.
  connection,    ///< The peer cannot be reached.
  version,       ///< A peer or file of an incompatible version.
  measurement,   ///< A data check failed, or figures cannot be trusted.
  load,          ///< A plug-in did not load.
  registration,  ///< A plug-in did not describe itself.
  runtime,       ///< A plug-in failed.
  system,        ///< Limits, privileges, disk or driver.
};

/// The layer's name, such as "config".
GPUWIRE_API std::string_view to_string(Layer layer) noexcept;

/// What set-up throws. what() says what happened, and advice() what to do about it.
class GPUWIRE_API Error : public std::runtime_error {
 public:
  /// Copies both texts.
  Error(Layer layer, const std::string& message, const std::string& advice);

  /// Where the cause lies.
  Layer layer() const noexcept { return layer_; }
  /// What to do about it. The text lasts as long as the error.
  const char* advice() const noexcept { return advice_.what(); }

 private:
  Layer layer_;
  std::runtime_error advice_;  // A string whose copy cannot throw.
};

/// Receives a warning as it arises. gpuwire calls it from its own threads, so it must return soon,
/// must not throw, and must not call the object that it belongs to.
using WarningHandler = std::function<void(const std::string& warning)>;

}  // namespace gpuwire
