#pragma once

#include <string>

#include "base/clock.h"

namespace gpuwire::detail {

/// Makes the first SIGINT, SIGTERM or SIGHUP set interrupted(); a second one ends the process.
void catch_interrupts();
/// From now on the first such signal ends the process, after removing the file `partial`, if any.
void end_on_interrupt(const std::string& partial);
bool interrupted();
/// Sleeps until the deadline or an interrupt.
void sleep_until_interrupted(TimePoint deadline);

}  // namespace gpuwire::detail
