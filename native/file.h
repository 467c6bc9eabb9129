// Reading a whole local file.
#pragma once

#include <string>

#include "buffer.h"

namespace feedline {

// A larger image is left to feedline/vision/_opening.py, which holds the limit.
constexpr size_t kMaxBytes = 1 << 30;

// The file's bytes, held in `buffer`. Pipes, devices and files over kMaxBytes read as empty, and never block.
// Throws std::system_error.
Bytes read_file(const std::string& path, Buffer& buffer);

}  // namespace feedline
