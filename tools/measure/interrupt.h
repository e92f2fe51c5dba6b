#pragma once

#include "base/clock.h"

namespace gpuwire::detail {

/// Makes the first SIGINT, SIGTERM or SIGHUP set interrupted(); a second one ends the process.
void catch_interrupts();
bool interrupted();
/// Sleeps until the deadline or an interrupt.
void sleep_until_interrupted(TimePoint deadline);

}  // namespace gpuwire::detail
