"""A project with a hot function, whose name a careless page would take for markup."""

import re

PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(hot CXX)
        add_library(kernels SHARED kernels.cc)
        add_executable(run main.cc)
        target_link_libraries(run kernels)
    """,
    "kernels.cc": """
        struct script {};
        template <class T> __attribute__((noinline)) unsigned planted(long rounds) {
          volatile unsigned sum = 0;
          while (rounds--) sum = sum * 31 + sizeof(T);
          return sum;
        }
        unsigned conv(long rounds) { return planted<script>(9 * rounds) + planted<int>(rounds) + 1; }
    """,
    "main.cc": """
        #include <stdio.h>
        #include <stdlib.h>
        unsigned conv(long);
        int main(int, char **argv) {
          long rounds;
          if (fscanf(fopen("rounds.txt", "r"), "%ld", &rounds) == 1) printf("%u\\n", conv(rounds));
          while (*argv[1] == 'h') conv(rounds);
          return atoi(argv[1]);
        }
    """,
    "rounds.txt": "10000000",
}


def check_profile(project, *flags):
    output = project.doit("profile", "--program=run", *flags, "--", "0").output
    assert re.search(r"function\n +[\d.]+% +[\d.]+%  planted<script>\n", output), output
    lines = (project.root / "build/profile/stacks.folded").read_text().splitlines()
    assert re.fullmatch(r"run;.*main;conv;planted<script> \d+", max(lines, key=lambda line: int(line.split()[-1])))
