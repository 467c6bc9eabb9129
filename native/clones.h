// Has the compiler build a function twice, and choose when the program is loaded.
#pragma once

#include <climits>  // Defines __GLIBC__.

// The choice is made before ThreadSanitizer has started, which it does not survive.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 && !defined(__SANITIZE_THREAD__)
#define FEEDLINE_ALSO_FOR_AVX2 __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
#else
#define FEEDLINE_ALSO_FOR_AVX2
#endif
