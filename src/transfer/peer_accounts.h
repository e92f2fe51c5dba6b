#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "gpuwire/transfer.h"

namespace gpuwire::detail {

/// One peer's counters. Any thread may add to them.
class PeerAccount {
 public:
  using Counter = std::uint64_t PeerCounters::*;

  void add(Counter counter, std::uint64_t count = 1) {
    std::atomic_ref(counters_.*counter).fetch_add(count, std::memory_order_relaxed);
  }

  PeerCounters read(const std::string& name) {
    PeerCounters copy{name};
    for (const Counter counter :
         {&PeerCounters::requests, &PeerCounters::failed, &PeerCounters::bytes_written,
          &PeerCounters::bytes_read, &PeerCounters::notifications_sent,
          &PeerCounters::notifications_received, &PeerCounters::bytes_served})
      copy.*counter = std::atomic_ref(counters_.*counter).load(std::memory_order_relaxed);
    return copy;
  }

 private:
  PeerCounters counters_;
};

/// An engine's accounts, by the peer's name. One lasts as long as a connection holds it.
class PeerAccounts {
 public:
  std::shared_ptr<PeerAccount> open(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(accounts_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<PeerAccount>& known = accounts_[std::string(name)];
    std::shared_ptr<PeerAccount> account = known.lock();
    if (!account) known = account = std::make_shared<PeerAccount>();
    return account;
  }

  std::vector<PeerCounters> read() {
    const std::scoped_lock lock(mutex_);
    std::vector<PeerCounters> all;
    for (const auto& [name, known] : accounts_) {
      if (const auto account = known.lock()) all.push_back(account->read(name));
    }
    return all;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<PeerAccount>> accounts_;
};

}  // namespace gpuwire::detail
