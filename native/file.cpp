#include "file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace feedline {
namespace {

[[noreturn]] void fail(int code) { throw std::system_error(code, std::generic_category()); }

struct OpenFile {
  explicit OpenFile(const char* path) {
    while ((descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0) {
      if (errno != EINTR) fail(errno);
    }
  }
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor); }

  int descriptor;
};

}  // namespace

Bytes read_file(const std::string& path, Buffer& buffer) {
  if (path.find('\0') != std::string::npos) fail(ENOENT);
  const OpenFile file(path.c_str());
  struct stat status;
  if (fstat(file.descriptor, &status) < 0) fail(errno);
  if (S_ISDIR(status.st_mode)) fail(EISDIR);
  if (!S_ISREG(status.st_mode)) return {};
  const size_t size = status.st_size;
  if (size > kMaxBytes) return {};

  // Not mmap: a file that shrinks meanwhile would end the process with SIGBUS.
  uint8_t* data = buffer.reserve(size);
  size_t filled = 0;
  while (filled < size) {
    const ssize_t count = read(file.descriptor, data + filled, size - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail(errno);
    if (count > 0) filled += count;
  }
  return {data, filled};
}

}  // namespace feedline
