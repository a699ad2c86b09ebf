openapi: 3.0.3
info:
  title: Billing
  version: 1.10
paths:
  /invoices:
    get:
      operationId: listInvoices
      summary: List invoices — newest first
      parameters:
        - name: country
          in: query
          schema: {type: string, enum: [NO, SE, on]}
        - name: since
          in: query
          schema: {type: string, format: date, default: 2024-01-31}
      responses:
        200: {description: The invoices}
    post:
      operationId: createInvoice
      description: |
        Create an invoice.
        It starts as a draft.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Invoice"
      responses:
        201: {description: Created}
components:
  schemas:
    Invoice:
      type: object
      required: [id, amount]
      properties:
        id: {type: string, readOnly: true}
        amount: {type: number, minimum: 0, exclusiveMinimum: true, maximum: 500.00000000000000001}
        note: {type: string, nullable: true}
        replaces:
          $ref: "#/components/schemas/Invoice"
