// Has the compiler build a function for several CPUs, and choose when the program is loaded.
#pragma once

#include <climits>  // Defines __GLIBC__.

// The choice is made before ThreadSanitizer has started, which it does not survive.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 && !defined(__SANITIZE_THREAD__)
#define FEEDLINE_ALSO_FOR_AVX2 __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
// For loops that multiply 64-bit integers, which AVX2 has no instruction for.
#define FEEDLINE_ALSO_FOR_AVX512 __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), flatten))
#else
#define FEEDLINE_ALSO_FOR_AVX2
#define FEEDLINE_ALSO_FOR_AVX512
#endif
