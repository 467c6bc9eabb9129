// The orientation tag of an EXIF block.
#pragma once

#include "buffer.h"

namespace feedline {

// 1 to 8, from the TIFF structure that follows "Exif\0\0". Anything missing or malformed means 1: upright.
int exif_orientation(Bytes tiff);

}  // namespace feedline
