import unary from "../../unary/1/model.js";

/** `unary`, with its inputs on loan. */
export default { ...unary, borrowInputs: true };
