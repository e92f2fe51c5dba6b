#include "loan.h"

#include <utility>

#include "background.h"
#include "base/diagnostics.h"
#include "waiting.h"

namespace gpuwire::python {
namespace {

void wait_until_done(const detail::GpuEvent& event) {
  wait_for({}, [&](Duration slice) { return event.wait_until(detail::deadline_after(slice)); });
}

}  // namespace

void Loan::use_on(const UserStream& stream) {
  const auto is_same = [&](const UserStream& user) { return user.handle == stream.handle; };
  if (!gpu_ || std::any_of(users_.begin(), users_.end(), is_same)) return;
  if (const detail::GpuEvent* event = ready()) {
    const detail::GpuScope scope(gpu_);
    event->block(stream.handle);
  }
  users_.push_back(stream);
}

void Loan::wait_on_host(bool and_users) const {
  if (const detail::GpuEvent* event = ready()) wait_until_done(*event);
  // By index, since other threads may add users during a wait.
  for (std::size_t i = 0; and_users && i < users_.size(); ++i) {
    std::optional<detail::GpuEvent> passed;
    {
      const detail::GpuScope scope(gpu_);
      passed.emplace().record(users_[i].handle);
    }
    wait_until_done(*passed);
  }
}

void Loan::after_users(const std::function<void(std::optional<CudaStream>)>& next) const noexcept {
  if (users_.empty()) return next(std::nullopt);
  // A stream of its own waits for several, so that none of them has to wait for another.
  detail::GpuResource joined;
  if (users_.size() > 1) {
    detail::Diagnostics().guard([&] {  // A GPU that has failed runs no more work on the memory.
      const detail::GpuScope scope(gpu_);
      joined =
          detail::own_on_current_gpu(detail::cuda::create_stream(detail::cuda::Priority::highest),
                                     detail::cuda::destroy_stream);
      detail::GpuEvent passed;
      for (const UserStream& user : users_) {
        passed.record(user.handle);
        passed.block(joined.get());
      }
    });
  }
  next(joined ? joined.get() : users_.front().handle);
}

void HeldBufferCounter::check(TimePoint start, const std::string& source, const char* things) {
  const auto held = static_cast<std::size_t>(token_.use_count() - 1);
  if (held < most_ || Clock::now() - start < 1s || std::exchange(warned_, true)) return;
  log_warning(fmt::format(
      "{} has no free buffer, since {} {} or their tensors are still alive. Release each one, or "
      "keep a copy of it instead, or raise num_bufs",
      source, held, things));
}

}  // namespace gpuwire::python
