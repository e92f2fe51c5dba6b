#pragma once

// Counts the allocations of the whole process while data flows.

#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {

/// Sends `packet` again and again, with a new counter at `counter_at`.
void expect_no_allocation(const Config& config, const Bytes& packet, std::size_t counter_at);
void expect_no_allocation_in_xfer(const std::string& backend, MemoryKind kind);

}  // namespace gpuwire::test
