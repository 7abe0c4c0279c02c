/* stopwatch REPORT PROGRAM ARG...: runs a program on this host, and writes its wait status, microseconds and peak
 * memory in KB to the file REPORT. A child of Python itself would inherit Python's peak memory, and take longer to start. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    long long began = now_us();
    pid_t child = fork();
    if (child == 0) {
        execvp(argv[2], argv + 2);
        perror(argv[2]);
        _exit(127);
    }
    int status = 0;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) != child) return perror("stopwatch"), 2;
    long long elapsed = now_us() - began;
    FILE *report = fopen(argv[1], "w");
    if (!report) return perror(argv[1]), 2;
    fprintf(report, "%d %lld %ld\n", status, elapsed, usage.ru_maxrss);
    return fclose(report) ? 2 : 0;
}
