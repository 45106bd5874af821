// Lets a program run with stdin, stdout or stderr closed.
//
//   int main() {
//     base::internal::OpenStandardStreams();
#ifndef BATON_BASE_STREAMS_H_
#define BATON_BASE_STREAMS_H_

#include <fcntl.h>
#include <unistd.h>

namespace baton::base::internal {

// Opens /dev/null as each standard stream that is closed. Otherwise the next file to be opened
// would take its number, and receive what the program prints. It is opened for reading only, so
// that a program still finds that it cannot write its result.
inline void OpenStandardStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

}  // namespace baton::base::internal

#endif  // BATON_BASE_STREAMS_H_
