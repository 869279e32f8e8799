typedef float Real;
