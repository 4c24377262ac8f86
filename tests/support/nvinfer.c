/* A mock of TensorRT's libraries, which only reports the VERSION that it was compiled with. */
int getInferLibVersion(void) { return VERSION; }
