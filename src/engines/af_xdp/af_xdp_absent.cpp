#include "engines/af_xdp/af_xdp.h"

namespace gpuwire::detail {

void require_af_xdp() {
  throw Error(Layer::build, "this build has no af_xdp engine",
              "Install libxdp-dev and libbpf-dev, and build again.");
}

std::unique_ptr<NetworkLink> make_xdp_link(const PortSpec&, Diagnostics&) {
  require_af_xdp();
  return nullptr;
}

}  // namespace gpuwire::detail
