/* NVRTC, by the host's compiler. Its usual release is one that NVIDIA has not made, so its cubins never pass for real ones in a cache.
 * From 12.9 on, it has every program in its own cache, and so logs nothing without --no-cache; earlier releases refuse that option. */

#include <fstream>
#include <sstream>
#include <unistd.h>

#include "stand_in.h"

enum Status { DONE = 0, INVALID_OPTION = 5, COMPILATION = 6 };

/* The figures are made up. */
static const char REPORT[] = "ptxas info    : Function properties for run\n"
                             "    24 bytes stack frame, 16 bytes spill stores, 20 bytes spill loads\n"
                             "ptxas info    : Used 40 registers, used 1 barriers, 9344 bytes smem\n";
/* As the emulator's: a misaligned wide load, or an index beyond an array, stops the process. */
static const char COMPILE[] = "c++ -std=c++17 -O1 -w -fno-exceptions -fno-strict-aliasing -U_FORTIFY_SOURCE -fsanitize=alignment,bounds "
                              "-fsanitize-undefined-trap-on-error -fPIC -shared -include '" KERNELS "/shim.h'";

struct Program { std::string source, cubin, ptx = "the PTX", log; };

static int release() { return setting("STAND_IN_NVRTC", 13990); }

static std::string taken_from(const std::string &path) {
    std::stringstream text;
    text << std::ifstream(path).rdbuf();
    return unlink(path.c_str()), text.str();
}

static Status build(Program *program, const std::string &architecture) {
    std::string folder = std::string(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp") + "/stand-in-XXXXXX", entries;
    if (!mkdtemp(folder.data())) return COMPILATION;
    std::istringstream lines(program->source);
    for (std::string line; getline(lines, line);)
        if (!line.rfind("KERNEL ", 0)) entries += "ENTRY(" + line.substr(7, line.find('(') - 7) + ")\n";
    std::ofstream(folder + "/kernel.cpp") << (is_planted("no-barriers") ? "#define __syncthreads()\n" : "") << program->source << entries;
    const bool has_failed = system(("cd '" + folder + "' && " + COMPILE + " kernel.cpp -o kernel.so 2>log").c_str());
    const std::string library = taken_from(folder + "/kernel.so"), log = taken_from(folder + "/log");
    unlink((folder + "/kernel.cpp").c_str()), rmdir(folder.c_str());
    program->cubin = "stand-in cubin " + std::to_string(release()) + " " + architecture + " " + std::to_string(library.size()) + ":" + library;
    return has_failed ? (program->log = log, COMPILATION) : DONE;
}

extern "C" {

Status nvrtcVersion(int *major, int *minor) { return *major = release() / 1000, *minor = release() % 1000 / 10, DONE; }
Status nvrtcCreateProgram(Program **program, const char *source) { return *program = new Program{source}, DONE; }
Status nvrtcDestroyProgram(Program **program) { return delete *program, DONE; }

Status nvrtcCompileProgram(Program *program, int count, const char **options) {
    const bool has_cache = release() >= 12090;
    bool skips_cache = false;
    std::string architecture;
    for (int i = 0; i < count; i++) {
        skips_cache |= !strcmp(options[i], "--no-cache");
        if (!strncmp(options[i], "--gpu-architecture=", 19)) architecture = options[i] + 19;
    }
    if (skips_cache && !has_cache) return INVALID_OPTION;
    program->log = is_planted("no-log") || (has_cache && !skips_cache) ? "" : REPORT;
    return build(program, architecture);
}

#define OUTPUT(name, text)                                                                                        \
    Status nvrtcGet##name##Size(Program *program, size_t *size) { return *size = program->text.size() + 1, DONE; } \
    Status nvrtcGet##name(Program *program, char *to) { return memcpy(to, program->text.c_str(), program->text.size() + 1), DONE; }

OUTPUT(CUBIN, cubin)
OUTPUT(PTX, ptx)
OUTPUT(ProgramLog, log)

}
