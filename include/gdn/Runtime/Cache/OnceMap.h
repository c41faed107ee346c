// A map whose values are made once, however many threads ask.

#ifndef GDN_RUNTIME_CACHE_ONCEMAP_H
#define GDN_RUNTIME_CACHE_ONCEMAP_H

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Error.h"

#include <future>
#include <map>
#include <memory>
#include <mutex>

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
      std::unique_lock lock(mutex);
      auto [slot, isNew] = slots.try_emplace(key);
      if (isNew) {
        std::promise<Pointer> promise;
        slot->second = promise.get_future().share();
        lock.unlock();
        return fill(key, promise, make);
      }
      std::shared_future<Pointer> future = slot->second;
      lock.unlock();
      if (Pointer value = future.get())
        return value;
    }
  }

  /// Makes the next `get` start afresh.
  void erase(const Key &key) {
    std::lock_guard lock(mutex);
    slots.erase(key);
  }

private:
  template <typename Make>
  llvm::Expected<Pointer> fill(const Key &key, std::promise<Pointer> &promise,
                               Make &make) {
    Pointer value;
    llvm::scope_exit publish([&] {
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
  std::map<Key, std::shared_future<Pointer>> slots;
};

} // namespace gdn

#endif // GDN_RUNTIME_CACHE_ONCEMAP_H
