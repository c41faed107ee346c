// A map whose values are made once, however many threads ask.

#ifndef GDN_RUNTIME_CACHE_ONCEMAP_H
#define GDN_RUNTIME_CACHE_ONCEMAP_H

#include "gdn/Runtime/Fork.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Error.h"

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace gdn {

template <typename Key, typename Value>
class OnceMap {
public:
  using Pointer = std::shared_ptr<Value>;

  /// Returns the value for `key`, and calls `make` if there is none. No lock is
  /// held meanwhile, so only those who want the same key wait. A failure is not
  /// kept: each of those who waited tries for itself, and gets its own message.
  template <typename Make>
  llvm::Expected<Pointer> get(const Key &key, Make &&make) {
    while (true) {
      std::optional<std::promise<Pointer>> promise;
      std::shared_future<Pointer> future = findOrClaim(key, promise);
      if (promise)
        return fill(key, *promise, make);
      if (Pointer value = future.get())
        return value;
    }
  }

  /// Whether the value is made, or being made.
  bool has(const Key &key) {
    ForkSafeLock lock(mutex);
    return slots.contains(key);
  }

  /// Makes the next `get` start afresh.
  void erase(const Key &key) {
    ForkSafeLock lock(mutex);
    slots.erase(key);
  }

private:
  struct Slot {
    /// Its maker is a thread of a process from which this one was forked.
    bool isAbandoned() const {
      return generation != getProcessGeneration() &&
             future.wait_for(std::chrono::seconds(0)) !=
                 std::future_status::ready;
    }

    std::shared_future<Pointer> future;
    uint64_t generation;
  };

  /// Sets `promise` if the value is the caller's to make.
  std::shared_future<Pointer>
  findOrClaim(const Key &key, std::optional<std::promise<Pointer>> &promise) {
    ForkSafeLock lock(mutex);
    auto [slot, isNew] = slots.try_emplace(key);
    if (isNew || slot->second.isAbandoned())
      slot->second = {promise.emplace().get_future(), getProcessGeneration()};
    return slot->second.future;
  }

  template <typename Make>
  llvm::Expected<Pointer> fill(const Key &key, std::promise<Pointer> &promise,
                               Make &make) {
    Pointer value;
    llvm::scope_exit publish([&] {
      ForkGuard guard;
      if (!value)
        erase(key);
      promise.set_value(value);
    });
    auto made = make();
    if (!made)
      return made.takeError();
    value = std::move(*made);
    return Pointer(value); // A copy, since `publish` still needs it.
  }

  std::mutex mutex;
  std::map<Key, Slot> slots;
};

} // namespace gdn

#endif // GDN_RUNTIME_CACHE_ONCEMAP_H
