int ov_answer(void);

int read_format(void) { return ov_answer(); }
