// A growing array of plain values. Unlike std::vector it keeps growth out of line, so that
// appending takes a few instructions, and the pickle machine appends some 60 times for each tensor.
#ifndef BATON_SERIALIZATION_PICKLE_ARRAY_H_
#define BATON_SERIALIZATION_PICKLE_ARRAY_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

namespace baton::serialization::pickle {

template <typename T>
class Array {
 public:
  Array() = default;
  Array(Array&& other) noexcept { *this = std::move(other); }
  Array& operator=(Array&& other) noexcept {
    items_ = std::move(other.items_);
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, 0);
    return *this;
  }

  size_t size() const { return size_; }
  T& operator[](size_t i) { return items_[i]; }
  const T& operator[](size_t i) const { return items_[i]; }
  std::span<const T> span() const { return {items_.get(), size_}; }

  void Push(T item) {
    if (size_ == capacity_) Reserve(2 * size_ + 16);
    items_[size_++] = item;
  }

  // `items` must lie outside this array.
  void PushAll(std::span<const T> items) {
    if (items.size() > capacity_ - size_) Reserve(2 * size_ + items.size());
    T* out = items_.get() + std::exchange(size_, size_ + items.size());
    for (const T& item : items) *out++ = item;
  }

  // Requires `size <= this->size()`.
  void Truncate(size_t size) { size_ = size; }

  // Requires `capacity >= size()`. The unused capacity is left uninitialized.
  [[gnu::cold, gnu::noinline]] void Reserve(size_t capacity) {
    auto larger = std::make_unique_for_overwrite<T[]>(capacity);
    std::ranges::copy(span(), larger.get());
    items_ = std::move(larger);
    capacity_ = capacity;
  }

 private:
  std::unique_ptr<T[]> items_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace baton::serialization::pickle

#endif  // BATON_SERIALIZATION_PICKLE_ARRAY_H_
