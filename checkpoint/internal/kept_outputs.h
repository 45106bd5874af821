// The ops that a recomputation does not run again.
#ifndef BATON_CHECKPOINT_INTERNAL_KEPT_OUTPUTS_H_
#define BATON_CHECKPOINT_INTERNAL_KEPT_OUTPUTS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/checkpoint/internal/generators.h"
#include "baton/checkpoint/internal/interceptor.h"
#include "baton/checkpoint/internal/saver.h"
#include "baton/checkpoint/options.h"

namespace baton::checkpoint::internal {

// Records ops in the first pass, and answers for them in the recomputation. There are two kinds.
// Under `kSelective`, an expensive op's outputs are kept. And in any mode, a final Baton kernel is
// skipped if no saved tensor depends on its outputs, and gets uninitialized ones: a custom function
// saves its inputs only after it has run, which is too late for stopping early to skip it.
//
// `position` is how many tensors the pass has saved so far.
class KeptOutputs {
 public:
  // The first pass calls `Record` to run each op, and `OnSave` for each tensor that it saves.
  void Record(const OpCall& call, size_t position, const RecomputeOptions& options,
              const GeneratorStates& generators, absl::FunctionRef<void()> run);
  void OnSave(const at::Tensor& tensor);
  // Ends the first pass and hands the outputs to `saver`. The recomputation will stop before any op
  // at `stop`, if there is one.
  void Finish(std::optional<size_t> stop, Saver* saver);

  // Before the recomputation, takes the outputs back from the saver.
  void Fetch();
  // During the recomputation, puts the results of `call` on its stack and returns true, if they
  // were kept. Each is given only once.
  bool Replay(const OpCall& call, size_t position);

 private:
  using Storages = std::vector<const c10::StorageImpl*>;

  struct Entry {
    const c10::FunctionSchema* schema;
    size_t position;
    std::vector<int64_t> signature;
    // Empty if the op has to run again. From `Finish` to `Fetch`, its tensors are in `saved`.
    std::vector<c10::IValue> results;
    std::vector<std::unique_ptr<Saved>> saved;
    std::vector<VersionWatch> versions;
    std::optional<GeneratorStates> generators_after;
    // The layout of a result whose values do not matter. `blanks` is empty unless the op is
    // skipped.
    struct Blank {
      c10::DimVector sizes;
      c10::DimVector strides;
      at::TensorOptions options;
    };
    std::vector<Blank> blanks;
  };

  // A kernel that may be skipped: since it ran there have been only views, and saves of its own
  // arguments.
  struct Unneeded {
    Entry* entry;
    Storages arguments;
    std::vector<Entry::Blank> blanks;
  };

  void CopyBeforeWrite(const OpCall& call);
  void Keep(const OpCall& call, Entry& entry);

  std::deque<Entry> entries_;
  std::unordered_map<const c10::StorageImpl*, Entry*> by_storage_;
  std::optional<Unneeded> unneeded_now_;
  std::optional<Unneeded> unneeded_at_last_save_;
};

}  // namespace baton::checkpoint::internal

#endif  // BATON_CHECKPOINT_INTERNAL_KEPT_OUTPUTS_H_
