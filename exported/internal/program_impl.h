// What a `Program` holds.
#ifndef BATON_EXPORTED_INTERNAL_PROGRAM_IMPL_H_
#define BATON_EXPORTED_INTERNAL_PROGRAM_IMPL_H_

#include <memory>
#include <string>

#include "baton/exported/internal/model.h"
#include "baton/exported/program.h"

namespace baton::exported {

struct Program::Impl {
  std::string file;
  std::shared_ptr<const internal::Model> read;      // As the file has it.
  std::shared_ptr<const internal::Model> runnable;  // With its loss and kernels, and sealed.
  std::shared_ptr<const internal::Model> counter;   // Null unless the loss needs a batch's counts.
  bool exact = true;
};

}  // namespace baton::exported

#endif  // BATON_EXPORTED_INTERNAL_PROGRAM_IMPL_H_
