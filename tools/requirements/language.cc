// Fails with one clear message where each of Baton's files would fail with hundreds.
#if __cplusplus < 202002L
#error "Baton needs C++20. Add this line to your .bazelrc: build --cxxopt=-std=c++20"
#endif
