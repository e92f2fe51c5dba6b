#pragma once

#include "gpuwire/export.h"

/// Marks what libgpuwire.so exports only for the command and the Python module. No installed header
/// declares it, and it may change in any release.
#define GPUWIRE_TOOLS_API GPUWIRE_API
