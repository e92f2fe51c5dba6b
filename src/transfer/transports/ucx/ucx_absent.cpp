#include "transfer/transports/ucx/ucx.h"

namespace gpuwire::detail {
namespace {

class Absent : public Transport {
 public:
  std::unique_ptr<Route> open(const SessionSetup&) override { refuse(); }
  Message grant(const SetupMessage&) override { refuse(); }

 private:
  [[noreturn]] static void refuse() {
    throw Error(Layer::build, "this build has no UCX support",
                "Install libucx-dev and build again.");
  }
};

}  // namespace

std::unique_ptr<Transport> make_ucx(Resources&) {
  return std::make_unique<Absent>();
}

}  // namespace gpuwire::detail
