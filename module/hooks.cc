#include "baton/module/hooks.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <iterator>
#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "baton/module/internal/nearest.h"

namespace baton::module {

struct Hooks::Entry {
  // Exactly one of these three is set.
  Hook before;
  Hook after;
  AroundHook around;
  int64_t order = 0;
};

struct Hooks::State {
  using List = std::vector<std::shared_ptr<const Entry>>;

  std::mutex mutex;
  List on_all;
  std::unordered_map<std::string, List> on_layer;  // Its keys never change.
  int64_t added = 0;
  std::atomic<int64_t> size = 0;
};

HookHandle& HookHandle::operator=(HookHandle&& other) noexcept {
  if (this != &other) {
    Remove();
    remove_ = std::exchange(other.remove_, nullptr);
  }
  return *this;
}

void HookHandle::Remove() {
  if (const auto remove = std::exchange(remove_, nullptr)) remove();
}

Hooks::Hooks(const std::vector<std::string>& layers) : state_(std::make_shared<State>()) {
  for (const std::string& layer : layers) state_->on_layer.try_emplace(layer);
}

HookHandle Hooks::Before(Hook hook) { return Add(nullptr, {.before = std::move(hook)}); }
HookHandle Hooks::After(Hook hook) { return Add(nullptr, {.after = std::move(hook)}); }
HookHandle Hooks::Around(AroundHook hook) { return Add(nullptr, {.around = std::move(hook)}); }

HookHandle Hooks::Before(const std::string& layer, Hook hook) {
  return Add(&layer, {.before = std::move(hook)});
}
HookHandle Hooks::After(const std::string& layer, Hook hook) {
  return Add(&layer, {.after = std::move(hook)});
}
HookHandle Hooks::Around(const std::string& layer, AroundHook hook) {
  return Add(&layer, {.around = std::move(hook)});
}

bool Hooks::empty() const { return state_->size == 0; }

HookHandle Hooks::Add(const std::string* layer, Entry entry) {
  if (!entry.before && !entry.after && !entry.around) throw std::invalid_argument("a null hook");
  if (layer != nullptr && !state_->on_layer.contains(*layer)) {
    std::vector<std::string> names;
    names.reserve(state_->on_layer.size());
    for (const auto& [name, unused] : state_->on_layer) names.push_back(name);
    throw std::invalid_argument(
        absl::StrCat("no layer '", *layer, "' to hook", internal::SuggestNearest(*layer, names)));
  }
  const std::lock_guard lock(state_->mutex);
  State::List& list = layer == nullptr ? state_->on_all : state_->on_layer.at(*layer);
  entry.order = state_->added++;
  list.push_back(std::make_shared<const Entry>(std::move(entry)));
  ++state_->size;

  HookHandle handle;
  handle.remove_ = [weak_state = std::weak_ptr(state_), weak_entry = std::weak_ptr(list.back()),
                    &list] {
    const auto state = weak_state.lock();
    // Held past the lock, since what the hook has captured may remove other hooks as it dies.
    const auto removed = weak_entry.lock();
    if (state == nullptr) return;
    const std::lock_guard lock(state->mutex);
    std::erase(list, removed);
    --state->size;
  };
  return handle;
}

void Hooks::Run(const std::string& layer, Values& values, absl::FunctionRef<void()> forward) const {
  if (empty()) return forward();
  State::List hooks;  // A copy, so that a hook may add and remove hooks.
  {
    const std::lock_guard lock(state_->mutex);
    const State::List& own = state_->on_layer.at(layer);
    std::merge(state_->on_all.begin(), state_->on_all.end(), own.begin(), own.end(),
               std::back_inserter(hooks),
               [](const auto& a, const auto& b) { return a->order < b->order; });
  }
  const auto run_from = [&](const auto& self, size_t next) -> void {
    while (next < hooks.size() && !hooks[next]->around) ++next;
    if (next < hooks.size()) {
      int calls = 0;
      hooks[next]->around(layer, [&] {
        if (++calls == 1) self(self, next + 1);
      });
      if (calls == 1) return;
      throw std::logic_error(
          absl::StrCat("a hook around '", layer, "' ran it ", calls, " times, and not once"));
    }
    for (const auto& hook : hooks) {
      if (hook->before) hook->before(layer, values);
    }
    forward();
    for (const auto& hook : hooks) {
      if (hook->after) hook->after(layer, values);
    }
  };
  run_from(run_from, 0);
}

}  // namespace baton::module
