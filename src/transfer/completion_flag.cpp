#include "transfer/completion_flag.h"

#include "memory/gpu.h"
#include "transfer/copy_kernels.h"

namespace gpuwire::detail {

CompletionFlagPool::Handle CompletionFlagPool::take(int gpu) {
  constexpr std::size_t kPerPage = 512;
  constexpr std::size_t kApart = 64;
  const std::scoped_lock lock(mutex_);
  std::vector<CompletionFlag*>& free = free_[gpu];
  if (free.empty()) {
    const GpuScope scope(gpu);
    load_copy_kernels();
    Page& page = pages_.emplace_back(Page{Buffer(kPerPage * kApart, {MemoryKind::host_pinned, gpu}),
                                          Buffer(kPerPage * kApart, {MemoryKind::device, gpu}),
                                          {}});
    GpuStream stream;
    cuda::clear(page.counters.data(), page.counters.size(), stream.get());
    stream.synchronize();
    for (std::size_t at = 0; at < kPerPage * kApart; at += kApart) {
      page.completion_flags.push_back(
          {reinterpret_cast<std::uint32_t*>(page.flags.data() + at),
           reinterpret_cast<std::uint32_t*>(page.counters.data() + at)});
    }
    free.reserve(pages_.size() * kPerPage);
    for (CompletionFlag& completion : page.completion_flags) free.push_back(&completion);
  }
  Handle completion(free.back(), {this, gpu});
  free.pop_back();
  return completion;
}

void CompletionFlagPool::Return::operator()(CompletionFlag* completion) const {
  const std::scoped_lock lock(pool->mutex_);
  pool->free_[gpu].push_back(completion);
}

}  // namespace gpuwire::detail
