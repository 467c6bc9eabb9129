// Reading a whole local file.
#pragma once

#include <string>

#include "buffer.h"

namespace feedline {

// The file's bytes, held in `buffer`. Pipes and devices read as empty and never block.
// Throws std::system_error, with EFBIG for a file over 1 GiB.
Bytes read_file(const std::string& path, Buffer& buffer);

}  // namespace feedline
