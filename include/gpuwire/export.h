#pragma once

/// Marks what the shared library exports. Everything else is internal.
#define GPUWIRE_API __attribute__((visibility("default")))
