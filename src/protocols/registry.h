#pragma once

// The one list of the methods. Each name is a folder of src/protocols, whose description.cpp
// defines NAME_method().

#include "config/method.h"

/// The ways to describe a header that gpuwire does not know. The plain counter comes first.
#define GPUWIRE_GENERAL_METHODS(each) each(counter) each(axes) each(decoder) each(byte_offset)

/// The protocols, in the order that `inspect` tries them. Each folder also has a recogniser.cpp,
/// which defines propose_NAME().
#define GPUWIRE_PROTOCOLS(each) \
  each(spead) each(vita49) each(vdif) each(gvsp) each(rfc4175) each(rtp) each(oran)

namespace gpuwire::detail {

#define GPUWIRE_DECLARE_METHOD(name) GPUWIRE_TOOLS_API const Method& name##_method();
GPUWIRE_GENERAL_METHODS(GPUWIRE_DECLARE_METHOD)
GPUWIRE_PROTOCOLS(GPUWIRE_DECLARE_METHOD)
#undef GPUWIRE_DECLARE_METHOD

}  // namespace gpuwire::detail
