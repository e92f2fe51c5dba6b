#include "protocols/protocol.h"

#include <algorithm>

#include "protocols/axes.h"
#include "protocols/byte_offset.h"
#include "protocols/counter.h"
#include "protocols/gvsp.h"
#include "protocols/oran.h"
#include "protocols/rfc4175.h"
#include "protocols/rtp.h"
#include "protocols/spead.h"
#include "protocols/user_decoder.h"
#include "protocols/vdif.h"
#include "protocols/vita49.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_protocol(const Protocol::Context& context, std::uint64_t num_bufs) {
  switch (context.format.method) {
    case MethodKind::axes:
      return make_axes_protocol(context);
    case MethodKind::decoder:
      return make_user_protocol(context);
    case MethodKind::vita49:
      return make_vita49_protocol(context);
    case MethodKind::vdif:
      return make_vdif_protocol(context);
    case MethodKind::spead:
      return make_spead_protocol(context);
    case MethodKind::rtp:
      return make_rtp_protocol(context);
    case MethodKind::rfc4175:
      return make_rfc4175_protocol(context);
    case MethodKind::gvsp:
      return make_gvsp_protocol(context);
    case MethodKind::byte_offset:
      return make_byte_offset_protocol(context);
    case MethodKind::oran:
      return make_oran_protocol(context);
    case MethodKind::counter:
      break;
  }
  return make_counter_protocol(context, make_layout(context.config, num_bufs));
}

std::uint32_t usual_size(std::span<const std::uint32_t> sizes) {
  const auto merit = [&](std::uint32_t size) {
    return std::pair(std::count(sizes.begin(), sizes.end(), size) > 1, size);
  };
  return *std::max_element(sizes.begin(), sizes.end(),
                           [&](auto a, auto b) { return merit(a) < merit(b); });
}

}  // namespace gpuwire::detail
