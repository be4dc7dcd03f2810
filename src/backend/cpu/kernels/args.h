typedef struct { float *tensor[ARGUMENTS]; } Args;
