// Wraps any range of batches, with its length, as a `Trainer`'s training or validation data.
//
//   Loader<torch::data::Example<>> train(torch::data::make_data_loader(dataset, 32));
//   Loader<at::Tensor> valid(vector_of_tensors);
#ifndef BATON_LOOP_LOADER_H_
#define BATON_LOOP_LOADER_H_

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <ranges>
#include <type_traits>
#include <utility>

namespace baton::loop {

template <typename Batch>
class Trainer;

namespace internal {

// Makes repeated passes over some batches, whatever their type.
class Source {
 public:
  virtual ~Source() = default;
  // Returns the number of batches in a pass. Call it only between passes.
  virtual int64_t Length() = 0;
  virtual void Begin() = 0;
  // Moves to the pass's first or next batch. Returns false at the end of the pass.
  virtual bool Next() = 0;
};

template <typename Batch>
class SourceOf : public Source {
 public:
  virtual Batch Current() = 0;
};

// `Held` is a range or a pointer to one, or a reference to either.
template <typename Batch, typename Held>
class RangeSource final : public SourceOf<Batch> {
 public:
  RangeSource(Held&& held, std::optional<int64_t> length)
      : held_(std::forward<Held>(held)), length_(length) {}

  int64_t Length() override {
    if (length_) return *length_;
    if constexpr (requires { std::size(RangeOf(held_)); }) {
      return static_cast<int64_t>(std::size(RangeOf(held_)));
    } else {
      int64_t count = 0;
      for (Begin(); Next();) ++count;
      return *(length_ = count);
    }
  }

  void Begin() override {
    position_.emplace(std::begin(RangeOf(held_)));
    index_ = -1;
  }

  bool Next() override {
    ++index_;
    if constexpr (kIndexed) {
      return index_ < std::ranges::ssize(RangeOf(held_));
    } else {
      if (index_ > 0) ++*position_;
      return *position_ != std::end(RangeOf(held_));
    }
  }

  Batch Current() override {
    if constexpr (kIndexed) {
      return std::data(RangeOf(held_))[index_];
    } else {
      return **position_;
    }
  }

 private:
  static auto& RangeOf(std::remove_reference_t<Held>& held) {
    if constexpr (requires { std::begin(held); }) {
      return held;
    } else {
      return *held;
    }
  }

  using Range = decltype(RangeOf(std::declval<Held&>()));
  // A callback may refill a borrowed vector, which an iterator would not survive.
  static constexpr bool kIndexed =
      std::ranges::contiguous_range<Range> && requires(Range range) { std::data(range); };

  Held held_;
  std::optional<int64_t> length_;
  std::optional<decltype(std::begin(std::declval<Range>()))> position_;
  int64_t index_ = -1;
};

}  // namespace internal

// A range of batches whose type is erased. `Trainer::SetTrainingData` and `SetValidationData`
// convert their argument to a `Loader` implicitly.
template <typename Batch>
class Loader {
 public:
  // `range` is anything that a range-for can walk repeatedly, or a pointer to such a range. An
  // lvalue is borrowed and must outlive the loader; an rvalue is owned. If there is no `length` and
  // the range has no `size()`, as with LibTorch's loaders, one extra pass counts the batches. Only
  // a contiguous range may change during an epoch.
  template <typename Range>
    requires(!std::is_same_v<std::remove_cvref_t<Range>, Loader>)
  Loader(Range&& range,  // NOLINT(google-explicit-constructor): stands in for its range.
         std::optional<int64_t> length = std::nullopt)
      : source_(std::make_unique<internal::RangeSource<Batch, Range>>(std::forward<Range>(range),
                                                                      length)) {}

 private:
  friend class Trainer<Batch>;

  std::unique_ptr<internal::SourceOf<Batch>> source_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_LOADER_H_
