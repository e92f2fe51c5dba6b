#pragma once

#include <memory>
#include <string>

#include "gpuwire/stream.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace gpuwire::detail {

/// Serves a stream's counters to Prometheus. They are read when it asks, so the data path does no
/// work for them.
class Metrics {
 public:
  /// `address` is ADDRESS:PORT. The stream must outlive it, and not be changed. Throws Error.
  Metrics(const std::string& address, Stream& stream);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  const std::string& url() const { return url_; }

 private:
  std::shared_ptr<prometheus::Collectable> counters_;
  std::unique_ptr<prometheus::Exposer> server_;
  std::string url_;
};

}  // namespace gpuwire::detail
