/* Hides AVX-512 and AMX from Python, and so from PyTorch, oneDNN, MKL and ONNX Runtime, which has no setting for that.
 * It needs Linux and the flag `cpuid_fault` in /proc/cpuinfo.
 *
 *     cc -shared -fPIC benches/hold_to_avx2.c -o hold.so
 *     LD_PRELOAD=$PWD/hold.so DISCOC_ISA=avx2 python benches/compare.py
 */

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2)) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && part == 0) {
        b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
        c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
        /* Bits 22 to 25 are AMX and AVX-512 FP16. */
        d &= ~(15u << 22);
    }
    if (leaf == 7 && part == 1) a &= ~bit_AVX512BF16;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

/* Compilers catch SIGSEGV themselves, so only Python is held. */
__attribute__((constructor)) static void hold(void) {
    if (strncmp(program_invocation_short_name, "python", 6)) return;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, 0);
    if (allow_cpuid(0)) perror("cannot hold this process to AVX2"), exit(1);
}
