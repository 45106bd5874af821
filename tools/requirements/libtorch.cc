// Checks what the repository rule cannot see: the compiler's flags, and a user's own target.
#include <torch/version.h>

#include <version>

#if TORCH_VERSION_MAJOR != 2 || TORCH_VERSION_MINOR < 10 || TORCH_VERSION_MINOR > 14
#error "Baton supports LibTorch 2.10 to 2.14. Build against one of those versions."
#endif

#if defined(__GLIBCXX__) && !_GLIBCXX_USE_CXX11_ABI
#error "LibTorch uses the C++11 ABI. Remove -D_GLIBCXX_USE_CXX11_ABI=0 from your flags."
#endif
