#include "measure/sweep.h"

#include "base/diagnostics.h"

namespace gpuwire::detail {

void Sweep::keep_rows(const std::function<void()>& body) {
  Diagnostics failure;
  failure.guard(body);
  // With no row, files of an earlier run are worth more than empty ones.
  if (has_rows() || !(failure.error() || interrupted())) {
    failure.guard([&] {
      finish();
      samples.commit();
    });
  }
  if (failure.error()) throw Error(*failure.error());
  if (interrupted()) report_.warn("interrupted; the table is incomplete");
}

}  // namespace gpuwire::detail
